<?xml version="1.0" encoding="UTF-8"?>
<!-- A protein that shuttles between the cytoplasm and the nucleus. with_sme.py fills in the names after dollar signs. -->
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"
      xmlns:spatial="http://www.sbml.org/sbml/level3/version1/spatial/version1" spatial:required="true">
  <model id="shuttle" substanceUnits="mole" extentUnits="mole" timeUnits="second" lengthUnits="metre" areaUnits="m2" volumeUnits="m3">
    <listOfUnitDefinitions>
      <unitDefinition id="m2" name="m2"><listOfUnits><unit kind="metre" exponent="2" scale="0" multiplier="1"/></listOfUnits></unitDefinition>
      <unitDefinition id="m3" name="m3"><listOfUnits><unit kind="metre" exponent="3" scale="0" multiplier="1"/></listOfUnits></unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="cytoplasm" name="cytoplasm" spatialDimensions="3" constant="true">
        <spatial:compartmentMapping spatial:id="cytoplasm_mapping" spatial:domainType="cytoplasm_type" spatial:unitSize="1"/>
      </compartment>
      <compartment id="nucleus" name="nucleus" spatialDimensions="3" constant="true">
        <spatial:compartmentMapping spatial:id="nucleus_mapping" spatial:domainType="nucleus_type" spatial:unitSize="1"/>
      </compartment>
      <compartment id="cytoplasm_nucleus_membrane" spatialDimensions="2" constant="true">
        <spatial:compartmentMapping spatial:id="envelope_mapping" spatial:domainType="envelope_type" spatial:unitSize="1"/>
      </compartment>
    </listOfCompartments>
    <listOfSpecies>
      <species id="cytoplasmic" name="cytoplasmic" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false" spatial:isSpatial="true"/>
      <species id="nuclear" name="nuclear" compartment="nucleus" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false" spatial:isSpatial="true"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="x" value="0" constant="false"><spatial:spatialSymbolReference spatial:spatialRef="xCoord"/></parameter>
      <parameter id="y" value="0" constant="false"><spatial:spatialSymbolReference spatial:spatialRef="yCoord"/></parameter>
    </listOfParameters>
    <listOfReactions>
      <reaction id="shuttling" reversible="true" compartment="cytoplasm_nucleus_membrane" spatial:isLocal="true">
        <listOfReactants><speciesReference species="cytoplasmic" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="nuclear" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <cn>$area</cn>
              <apply><minus/>
                <apply><divide/>
                  <apply><times/><cn>$v_max</cn><ci>cytoplasmic</ci></apply>
                  <apply><plus/><cn>$half</cn><ci>cytoplasmic</ci></apply>
                </apply>
                <apply><times/><cn>$k_out</cn><ci>nuclear</ci></apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="degradation" reversible="false" compartment="nucleus" spatial:isLocal="true">
        <listOfReactants><speciesReference species="nuclear" stoichiometry="1" constant="true"/></listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><cn>$decay</cn><ci>nuclear</ci></apply></math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
    <spatial:geometry spatial:coordinateSystem="cartesian">
      <spatial:listOfCoordinateComponents>
        <spatial:coordinateComponent spatial:id="xCoord" spatial:type="cartesianX">
          <spatial:boundaryMin spatial:id="xMin" spatial:value="0"/><spatial:boundaryMax spatial:id="xMax" spatial:value="$width"/>
        </spatial:coordinateComponent>
        <spatial:coordinateComponent spatial:id="yCoord" spatial:type="cartesianY">
          <spatial:boundaryMin spatial:id="yMin" spatial:value="0"/><spatial:boundaryMax spatial:id="yMax" spatial:value="$height"/>
        </spatial:coordinateComponent>
        <spatial:coordinateComponent spatial:id="zCoord" spatial:type="cartesianZ">
          <spatial:boundaryMin spatial:id="zMin" spatial:value="0"/><spatial:boundaryMax spatial:id="zMax" spatial:value="1"/>
        </spatial:coordinateComponent>
      </spatial:listOfCoordinateComponents>
      <spatial:listOfDomainTypes>
        <spatial:domainType spatial:id="cytoplasm_type" spatial:spatialDimensions="3"/>
        <spatial:domainType spatial:id="nucleus_type" spatial:spatialDimensions="3"/>
        <spatial:domainType spatial:id="envelope_type" spatial:spatialDimensions="2"/>
      </spatial:listOfDomainTypes>
      <spatial:listOfDomains>
        <spatial:domain spatial:id="cytoplasm_domain" spatial:domainType="cytoplasm_type"/>
        <spatial:domain spatial:id="nucleus_domain" spatial:domainType="nucleus_type"/>
        <spatial:domain spatial:id="envelope_domain" spatial:domainType="envelope_type"/>
      </spatial:listOfDomains>
      <spatial:listOfAdjacentDomains>
        <spatial:adjacentDomains spatial:id="outer" spatial:domain1="envelope_domain" spatial:domain2="cytoplasm_domain"/>
        <spatial:adjacentDomains spatial:id="inner" spatial:domain1="envelope_domain" spatial:domain2="nucleus_domain"/>
      </spatial:listOfAdjacentDomains>
      <spatial:listOfGeometryDefinitions>
        <spatial:sampledFieldGeometry spatial:id="geometry" spatial:isActive="true" spatial:sampledField="image">
          <spatial:listOfSampledVolumes>
            <spatial:sampledVolume spatial:id="cytoplasm_volume" spatial:domainType="cytoplasm_type" spatial:sampledValue="1"/>
            <spatial:sampledVolume spatial:id="nucleus_volume" spatial:domainType="nucleus_type" spatial:sampledValue="2"/>
          </spatial:listOfSampledVolumes>
        </spatial:sampledFieldGeometry>
      </spatial:listOfGeometryDefinitions>
      <spatial:listOfSampledFields>
        <spatial:sampledField spatial:id="image" spatial:dataType="uint32" spatial:numSamples1="$columns" spatial:numSamples2="$rows" spatial:numSamples3="1"
          spatial:interpolationType="nearestNeighbor" spatial:compression="uncompressed" spatial:samplesLength="$pixels">$labels</spatial:sampledField>
      </spatial:listOfSampledFields>
    </spatial:geometry>
  </model>
</sbml>
